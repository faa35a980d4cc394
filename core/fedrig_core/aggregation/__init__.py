"""Screens updates and turns them into the next model, whichever fleet they come from."""
