"""Reading tables and matrices, inferring what their columns hold, and writing files."""
