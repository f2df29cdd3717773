# Each pod notes in a diary when it gets SIGTERM, and when it has finished its work.
apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: v1
kind: Namespace
metadata: {name: logging}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: 30
      volumes: [{name: diary, hostPath: {path: "@DIARY@"}}]
      containers:
        - name: main
          image: testbed.local/busybox:1
          volumeMounts: [{name: diary, mountPath: /diary}]
          readinessProbe: {tcpSocket: {port: 80}, periodSeconds: 1}
          command:
            - sh
            - -c
            - |
              note() { echo "$1 $(cut -d' ' -f1 /proc/uptime)" >>/diary/$HOSTNAME; }
              trap 'note sigterm; sleep 3; note finished; exit 0' TERM
              sleep 3; mkdir /www; echo ok >/www/index.html; httpd -h /www
              note started; sleep 3600 & wait
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: shop}
spec: {selector: {app: web}, ports: [{port: 80}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, namespace: shop}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      terminationGracePeriodSeconds: 10
      volumes: [{name: diary, hostPath: {path: "@DIARY@"}}]
      containers:
        - name: main
          image: testbed.local/busybox:1
          volumeMounts: [{name: diary, mountPath: /diary}]
          command:
            - sh
            - -c
            - |
              note() { echo "$1 $(cut -d' ' -f1 /proc/uptime)" >>/diary/$HOSTNAME; }
              trap 'note sigterm; sleep 5; note finished; exit 0' TERM
              note started; sleep 3600 & wait
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: db, namespace: shop}
spec: {maxUnavailable: 0, selector: {matchLabels: {app: db}}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: report, namespace: shop}
spec:
  backoffLimit: 0
  podFailurePolicy: {rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]}
  template:
    metadata: {labels: {app: report}}
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 10
      volumes: [{name: diary, hostPath: {path: "@DIARY@"}}]
      containers:
        - name: main
          image: testbed.local/busybox:1
          volumeMounts: [{name: diary, mountPath: /diary}]
          command:
            - sh
            - -c
            - |
              note() { echo "$1 $(cut -d' ' -f1 /proc/uptime)" >>/diary/$HOSTNAME; }
              trap 'note sigterm; exit 143' TERM
              note started; sleep 3600 & wait
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: dns, namespace: kube-system}
spec:
  selector: {matchLabels: {app: dns}}
  template:
    metadata: {labels: {app: dns}}
    spec:
      terminationGracePeriodSeconds: 30
      volumes: [{name: diary, hostPath: {path: "@DIARY@"}}]
      containers:
        - name: main
          image: testbed.local/busybox:1
          volumeMounts: [{name: diary, mountPath: /diary}]
          command:
            - sh
            - -c
            - |
              note() { echo "$1 $(cut -d' ' -f1 /proc/uptime)" >>/diary/$HOSTNAME; }
              trap 'note sigterm; sleep 1; note finished; exit 0' TERM
              note started; sleep 3600 & wait
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: shipper, namespace: logging}
spec:
  selector: {matchLabels: {app: shipper}}
  template:
    metadata: {labels: {app: shipper}}
    spec:
      terminationGracePeriodSeconds: 30
      volumes: [{name: diary, hostPath: {path: "@DIARY@"}}]
      containers:
        - name: main
          image: testbed.local/busybox:1
          volumeMounts: [{name: diary, mountPath: /diary}]
          command:
            - sh
            - -c
            - |
              note() { echo "$1 $(cut -d' ' -f1 /proc/uptime)" >>/diary/$HOSTNAME; }
              trap 'note sigterm; sleep 2; note finished; exit 0' TERM
              note started; sleep 3600 & wait
