apiVersion: 1
providers:
  - name: checkrein
    type: file
    options: {path: /etc/dashboards}
