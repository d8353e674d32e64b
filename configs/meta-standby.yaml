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

token_file: /etc/kvstore/token
