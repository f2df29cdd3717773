apiVersion: v2
name: last-call
description: Stops a node's pods cleanly, and in order, before its machine goes away
type: application
# Helm needs both here. scripts/lint checks that they are those of Cargo.toml.
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.29.0-0"
keywords: [spot, preemption, drain, shutdown]
