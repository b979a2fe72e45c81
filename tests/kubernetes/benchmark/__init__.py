"""Measures Apportion beside kube-scheduler."""
