apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: interruptions.history.last-call
  annotations:
    # Deleting it would delete the history.
    helm.sh/resource-policy: keep
spec:
  group: history.last-call
  scope: Cluster
  names: {kind: Interruption, listKind: InterruptionList, plural: interruptions, singular: interruption}
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Node, type: string, jsonPath: .spec.node}
        - {name: Cause, type: string, jsonPath: .spec.cause}
        - {name: Outcome, type: string, jsonPath: .status.outcome}
        - {name: Pods, type: integer, jsonPath: .status.pods}
        - {name: Killed, type: integer, jsonPath: .status.killed}
        - {name: Outages, type: integer, jsonPath: .status.outages}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Simulated, type: boolean, jsonPath: .spec.simulated, priority: 1}
        - {name: Type, type: string, jsonPath: .spec.instanceType, priority: 1}
        - {name: Zone, type: string, jsonPath: .spec.zone, priority: 1}
        - {name: Instance, type: string, jsonPath: .spec.providerID, priority: 1}
      schema:
        openAPIV3Schema:
          type: object
          description: A notice for which last-call drained a node, and what came of it. It outlives the Node.
          required: [spec]
          properties:
            spec:
              type: object
              description: The machine and its notice.
              required: [node, cause, source, description, simulated, noticedAt]
              properties:
                node: {type: string, maxLength: 253, description: The Node's name.}
                providerID: {type: string, maxLength: 253, description: "The Node's, which names the instance."}
                instanceType: {type: string, maxLength: 63, description: From the label node.kubernetes.io/instance-type.}
                zone: {type: string, maxLength: 63, description: From the label topology.kubernetes.io/zone.}
                cause: {type: string, maxLength: 63, description: "The kind of notice, such as preemption, maintenance or shutdown."}
                source: {type: string, maxLength: 63, description: "Where the notice came from, such as aws/spot or logind."}
                description: {type: string, maxLength: 253, description: The source's own words.}
                simulated: {type: boolean, description: "It was a game day, and the machine stayed."}
                noticedAt: {type: string, format: date-time, maxLength: 63, description: When the agent first saw the notice.}
                deadline: {type: string, format: date-time, maxLength: 63, description: "When the machine was to go, if the notice said."}
            status:
              type: object
              description: What the drain did.
              properties:
                outcome:
                  type: string
                  maxLength: 63
                  description: >-
                    drained, incomplete if pods were left, or called-off if the notice ended first. With none, the drain is
                    under way, or the power or the API server went before its end.
                startedAt: {type: string, format: date-time, maxLength: 63, description: When the drain began.}
                endedAt: {type: string, format: date-time, maxLength: 63, description: When it ended.}
                error: {type: string, maxLength: 253, description: What the drain could not find out.}
                pods: {type: integer, description: How many pods were to go.}
                killed: {type: integer, description: How many of them were killed at the end of their grace. Absent until the result.}
                outages: {type: integer, description: How many workloads were left with no Ready pod. Absent if that is not known.}
                omittedWorkloads: {type: integer, description: How many workloads did not fit in the list.}
                workloads:
                  type: array
                  maxItems: 128
                  description: "The workloads whose pods were to go, with the worst off first. A count of 0 is left out."
                  items:
                    type: object
                    required: [namespace, kind, name]
                    properties:
                      namespace: {type: string, maxLength: 63, description: The workload's namespace.}
                      kind: {type: string, maxLength: 253, description: "Such as Deployment, or Pod for one with no controller."}
                      name: {type: string, maxLength: 253, description: The workload's name.}
                      pods: {type: integer, description: How many pods it had on the node.}
                      replaced: {type: integer, description: How many served on until a replacement was Ready.}
                      killed: {type: integer, description: How many were killed at the end of their grace.}
                      budgetOverridden: {type: integer, description: How many were deleted against a PodDisruptionBudget.}
                      left: {type: integer, description: "How many were not removed, or not confirmed gone."}
                      outage: {type: boolean, description: Its Service was left with no Ready pod.}
