"""A driver asks for steps and awaits them. It holds no CPU, and resumes by being run again against the store."""
