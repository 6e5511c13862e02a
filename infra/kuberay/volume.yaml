# The home, the data and your spaces. Every Ray pod mounts it at /shared.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: trocar-shared
spec:
  accessModes: [ReadWriteMany]
  storageClassName: nfs # Change: a class whose file locks hold between nodes.
  resources:
    requests:
      storage: 500Gi
