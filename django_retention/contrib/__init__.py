"""Optional apps that declare the growth tables of other software."""
