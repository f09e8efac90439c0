"""Learning algorithms on the member axis. They know nothing of Ray, S3 or Kubernetes."""
