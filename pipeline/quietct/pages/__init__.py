"""What people look at: reports, the index of an archive, the viewer, and the pages of `qa`."""
