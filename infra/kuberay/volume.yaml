# Only for a home or data in a folder, in place of a bucket.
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
