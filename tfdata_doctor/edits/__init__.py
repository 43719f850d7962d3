"""Write an edited graph of calls down in the user's own source, as a unified diff."""
