"""Reading the files that users bring, however they were saved. Nothing here runs them."""
