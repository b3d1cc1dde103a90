"""One module per area, each with a list `JOBS`. Import peers inside a job's `setup`."""
