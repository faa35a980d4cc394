"""What the server does with updates, whichever fleet they come from."""
