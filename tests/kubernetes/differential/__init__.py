"""Makes up clusters, and has kube-scheduler judge the placements in them."""
