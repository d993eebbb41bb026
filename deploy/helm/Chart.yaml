apiVersion: v2
name: fencepost
description: A multi-tenant control plane for agents
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
