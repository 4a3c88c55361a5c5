drain_timeout: 10m
