"""Regression adjustment (Beaumont et al. 2002; Blum and François 2010), and its checks."""
