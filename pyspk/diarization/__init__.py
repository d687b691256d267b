"""Who spoke when: windows, clustering, RTTM and DER."""
