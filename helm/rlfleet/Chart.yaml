apiVersion: v2
name: rlfleet
description: Reinforcement-learning studies as batch jobs. It needs the KubeRay operator, 1.7 or later.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
keywords: [reinforcement-learning, ray, kuberay, batch]
