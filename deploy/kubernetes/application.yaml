# Your application, with the consumer as a native sidecar.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: billing
spec:
  # No `replicas`, so that a sync never fights an autoscaler.
  strategy:
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: billing}
  template:
    metadata:
      labels: {app.kubernetes.io/name: billing}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      terminationGracePeriodSeconds: 60 # 30 s for the drain, then 30 s for the application
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: inquest
          image: inquest
          restartPolicy: Always
          args: [run, /etc/inquest/topology.yaml, --role, consumer]
          ports:
            - {name: inquest-metrics, containerPort: 9464}
          # /livez needs neither Kafka nor the application. A readiness probe would count towards the pod's, so there is none.
          startupProbe:
            httpGet: {path: /livez, port: 9464}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: 9464}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # A sidecar is signalled only once the application has exited, but its hook runs at once.
            preStop:
              exec:
                command: [inquest, drain]
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: topology, mountPath: /etc/inquest, readOnly: true}
            - {name: kafka, mountPath: /etc/kafka, readOnly: true}
      containers:
        - name: application
          image: billing
          lifecycle:
            # Keeps the handler up until the drain is over.
            preStop:
              sleep: {seconds: 30}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      volumes:
        - name: topology
          configMap: {name: billing-inquest}
        - name: kafka
          secret: {secretName: billing-inquest-consumer, optional: true}
