"""DICOM: headers, what they mean, how slices stack into scans, and pixels."""
