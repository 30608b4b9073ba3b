apiVersion: v2
name: freshet
description: A pool of Freshet workers, with its monitor, autoscaling and alerts
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
