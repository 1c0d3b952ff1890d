# The other roles, apart from the application, so that cases are kept and counted even when it has no pod.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: billing-inquest
spec:
  replicas: 2 # one is elected, and one stands by
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: billing-inquest}
  template:
    metadata:
      labels: {app.kubernetes.io/name: billing-inquest}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: billing-inquest}
      containers:
        - name: inquest
          image: inquest
          args: [run, /etc/inquest/topology.yaml, --role, controller, --role, redrive, --role, console]
          env:
            - {name: INQUEST_TOPOLOGY, value: /etc/inquest/topology.yaml}
            - {name: XDG_CACHE_HOME, value: /tmp}
          ports:
            - {name: inquest-metrics, containerPort: 9464}
          readinessProbe:
            httpGet: {path: /readyz, port: 9464}
          livenessProbe:
            httpGet: {path: /livez, port: 9464}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1536Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: topology, mountPath: /etc/inquest, readOnly: true}
            - {name: kafka, mountPath: /etc/kafka, readOnly: true}
            - {name: index, mountPath: /tmp}
      volumes:
        - name: topology
          configMap: {name: billing-inquest}
        - name: kafka
          secret: {secretName: billing-inquest-controller, optional: true}
        - name: index
          emptyDir: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: billing-inquest
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: billing-inquest}
