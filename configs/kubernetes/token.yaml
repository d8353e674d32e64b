# Put a secret of your own here. The daemons refuse to start with an empty one. Or skip this file and run:
#   kubectl create secret generic kvstore --from-literal=token="$(openssl rand -hex 16)"
# Pods mount it as a folder, because a variable or a subPath mount would never see a new token.
apiVersion: v1
kind: Secret
metadata:
  name: kvstore
stringData:
  token: ""
