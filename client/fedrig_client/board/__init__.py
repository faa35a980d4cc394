"""Lets a worker run as a real board, with its own kit of files, data, ClientApp and sensors."""
