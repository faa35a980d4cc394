run_locally = None
