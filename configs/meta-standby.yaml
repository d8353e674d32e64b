# One of two metadata services that elect a leader through etcd.
meta_service_url:
  - tcp://10.0.0.1:5000
  - tcp://10.0.0.2:5000

# Which of them this one is: the only line that differs between the two hosts.
listen_url: tcp://10.0.0.1:5000

ha_enable: true
etcd_url:
  - http://10.0.0.1:2379
  - http://10.0.0.2:2379
  - http://10.0.0.3:2379

# For an etcd with TLS, write https:// above. docs/standbys.md says what etcd needs.
# etcd_ca_file: /etc/kvstore/etcd-ca.pem
# etcd_cert_file: /etc/kvstore/etcd-client.pem
# etcd_key_file: /etc/kvstore/etcd-client.key
# etcd_user: kvstore
# etcd_password_file: /etc/kvstore/etcd-password

token_file: /etc/kvstore/token
