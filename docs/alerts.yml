# Prometheus rules for 'rdmeter watch --metrics'.
groups:
  - name: rdmeter
    rules:
      - alert: RdmaLinkUnwell
        expr: rdmeter_link_state{state=~"slow|lossy|down"} == 1
        for: 30s
        labels:
          severity: warning
        annotations:
          summary: "The link from {{ $labels.instance }} to {{ $labels.link }} is {{ $labels.state }}"
