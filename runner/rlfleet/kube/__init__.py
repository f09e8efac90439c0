"""Running experiments on Kubernetes, as KubeRay jobs."""
