"""Who denoises a scan, where and when: the cluster, the service and the commands."""
