"""HTTP as pip would do it: its settings, proxies and logins, with retries, mirrors, downloads and a cache."""
