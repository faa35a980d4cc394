"""The population: what each device is, and what its tasks are meant to take."""
