# One service with Inquest beside it. docs/kubernetes.md says what to change, and why the rest is as it is.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - application.yaml
  - controller.yaml

# Its name carries a hash, so a changed topology rolls the pods. List any schema that the topology names here too.
configMapGenerator:
  - name: billing-inquest
    files: [topology.yaml]

images:
  - {name: inquest, newTag: 0.1.0}
