"""Issues and checks the certificates that let workers and boards attach from other machines."""
