groups:
  - name: quietct
    rules:
      - alert: QuietctDown
        expr: up{job="quietct"} == 0 or absent(up{job="quietct"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The service does not answer, and senders cannot reach it.
          action: Read the end of its log, mend what that names, and start it.

      - alert: QuietctNotReady
        expr: quietct_ready == 0 or quietct_workers == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The service runs, but cannot denoise.
          action: Ask /readyz why. If Ray keeps dying, give the machine more memory.

      - alert: QuietctPaused
        expr: quietct_paused == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Denoising waits for its storage.
          action: Run `quietct status OUT` for the cause. Work goes on once that is mended.

      - alert: QuietctDiskLow
        expr: quietct_free_disk_bytes < ignoring (place) group_left 2 * quietct_min_free_disk_bytes
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The disk is nearly so full that scans are refused.
          action: Free some space, or shorten the days under [retention].

      - alert: QuietctBacklog
        expr: quietct_oldest_wait_seconds > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A scan has waited over half an hour to be denoised.
          action: Add cores, or add rules that leave the series that nobody reads.

      - alert: QuietctDeliveryDelayed
        expr: quietct_oldest_delivery_wait_seconds > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A result has waited over 15 minutes for its destination.
          action: Test the destination with `quietct serve --check`. Sending goes on by itself.

      - alert: QuietctRefusing
        expr: increase(quietct_refused_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A sender or its files were refused.
          action: Find the reason in the log, mend it, and have the series sent again.

      - alert: QuietctFolderMissing
        expr: quietct_watched_folders_missing > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A watched folder cannot be read.
          action: Mount the share again. What has landed there is then taken.

      - alert: QuietctScanFailed
        expr: quietct_attention{kind="failed"} > 0
        labels: {severity: warning}
        annotations:
          summary: A scan could not be denoised.
          action: Run `quietct status OUT` for the reason, and have the series sent again.

      - alert: QuietctDeliveryParked
        expr: quietct_attention{kind="parked"} > 0
        labels: {severity: warning}
        annotations:
          summary: A destination keeps refusing a result.
          action: Mend what `quietct status OUT` names, and wait, or run `quietct resend OUT NAME`.

      - alert: QuietctResultHeld
        expr: quietct_attention{kind="held"} > 0
        labels: {severity: warning}
        annotations:
          summary: A series is cut off, was corrected or failed a check, and is not sent.
          action: Run `quietct status OUT` for the cause, then have it sent again, release it or dismiss it.

      - alert: QuietctStaleResult
        expr: quietct_attention{kind="stale"} > 0
        labels: {severity: critical}
        annotations:
          summary: A destination holds a result whose patient was corrected, or that a revision replaces.
          action: Remove the series that `quietct status OUT` names, then run `quietct resend OUT --dismiss NAME`.

      - alert: QuietctLateSlice
        expr: quietct_attention{kind="late_slice"} > 0
        labels: {severity: warning}
        annotations:
          summary: A slice came after the rest of its series was gone.
          action: Have the whole series sent again.

      - alert: QuietctSendersBreakOff
        expr: increase(quietct_aborts_total[1h]) > 3
        labels: {severity: warning}
        annotations:
          summary: Associations keep ending without a release.
          action: Find the sender in the audit log, and check its link and idle_seconds.

      - alert: QuietctDestinationWarns
        expr: increase(quietct_send_warnings_total[1h]) > 0
        labels: {severity: info}
        annotations:
          summary: A destination took images with a warning, and may have changed them.
          action: Read the warning in the log, and look at that series in the PACS.
