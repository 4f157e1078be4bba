# Set your image here and your broker and model in rollbook.yaml, then: kubectl apply --kustomize .
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: rollbook
resources: [shared.yaml, control.yaml, engine.yaml, ledger.yaml, scaling.yaml]

images:
  - {name: rollbook, newName: rollbook, newTag: latest}

configMapGenerator:  # its name has a hash of these files, so a change replaces the pods
  - {name: rollbook, files: [rollbook.yaml]}

patches:
  - {path: pod.yaml, target: {labelSelector: app.kubernetes.io/name=rollbook}}
  # - {path: sandboxes.yaml}   # for agents that run commands
