name: End to end on kind

on:
  pull_request:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  kind:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      E2E_CONTEXT: kind-rlfleet
      E2E_IMAGE: rlfleet:e2e
      E2E_SLIM_IMAGE: rlfleet:e2e-slim
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: azure/setup-helm@v5.0.0
      - uses: helm/kind-action@v1.14.0
        with:
          cluster_name: rlfleet
      - name: Build the images
        run: |
          docker build --tag "$E2E_IMAGE" --build-arg TORCH=cpu --build-arg EXTRAS=mujoco .
          docker build --tag "$E2E_SLIM_IMAGE" --target slim .
          kind load docker-image "$E2E_IMAGE" "$E2E_SLIM_IMAGE" --name rlfleet
      - name: Install KubeRay
        run: >-
          helm install kuberay-operator kuberay-operator
          --repo https://ray-project.github.io/kuberay-helm/ --version 1.7.0 --wait
      - name: Install the tests
        run: |
          pip install "$(grep ^torch== constraints.txt)" --index-url https://download.pytorch.org/whl/cpu
          pip install -c constraints.txt . pytest pytest-timeout pytest-xdist
      - name: Run the scenarios
        run: python -m tests.e2e --verbose
      - name: Show the operator's log
        if: failure()
        run: kubectl logs deployment/kuberay-operator --tail=300
