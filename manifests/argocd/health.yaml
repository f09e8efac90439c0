# Without these checks, Argo CD shows a failed study as healthy.
#   kubectl patch configmap argocd-cm -n argocd --patch-file manifests/argocd/health.yaml
data:
  # Kueue writes into the spec of our RayJobs. A changed job has a new name, so nothing is missed.
  resource.customizations.ignoreDifferences.ray.io_RayJob: |
    jqPathExpressions:
      - select(.metadata.labels["rlfleet.dev/job"]) | .spec
  resource.customizations.health.rlfleet.dev_Experiment: |
    local status = obj.status or {}
    if status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "Waiting for the controller."}
    end
    local health = {Complete = "Healthy", Failed = "Degraded", Queued = "Suspended"}
    return {status = health[status.phase or ""] or "Progressing", message = status.message}
  resource.customizations.health.ray.io_RayJob: |
    local status = obj.status or {}
    local state = status.jobDeploymentStatus or ""
    if state == "Complete" and status.jobStatus == "SUCCEEDED" then
      return {status = "Healthy", message = status.message}
    end
    -- A job that was stopped is Complete too.
    local health = {
      Complete = "Degraded", Failed = "Degraded", ValidationFailed = "Degraded",
      Suspended = "Suspended",
    }
    return {status = health[state] or "Progressing", message = status.message}
