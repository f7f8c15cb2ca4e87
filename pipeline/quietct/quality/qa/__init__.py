"""`quietct qa`: a method measured on a phantom, or on lesions added to a patient scan."""
