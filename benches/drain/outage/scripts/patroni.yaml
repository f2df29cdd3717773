# Patroni's defaults, but for what it needs to run here.
scope: db
kubernetes:
  labels: {app: db}
  use_endpoints: true
  ports: [{name: postgresql, port: 5432}]
restapi: {listen: "0.0.0.0:8008"}
bootstrap:
  dcs: {}
  initdb: [no-sync]
postgresql:
  listen: "0.0.0.0:5432"
  data_dir: /tmp/data
  pgpass: /tmp/pgpass
  parameters: {unix_socket_directories: /tmp}
  pg_hba: [local all all trust, host all all all trust, host replication all all trust]
  authentication:
    superuser: {username: postgres}
    replication: {username: postgres}
