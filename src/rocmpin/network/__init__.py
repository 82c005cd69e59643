"""HTTP as pip would do it: its settings, proxies and auth, with retries, mirrors, downloads and a cache."""
