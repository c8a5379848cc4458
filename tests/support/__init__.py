"""Dataset builders and reference implementations that the tests share. They do not use flowkit's writers."""
