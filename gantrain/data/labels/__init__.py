"""What goes with a picture: its class, its split and its guide map."""
