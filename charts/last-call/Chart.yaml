apiVersion: v2
name: last-call
description: Stops a node's pods cleanly, and in order, before its machine goes away
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
keywords: [spot, preemption, drain, shutdown]
