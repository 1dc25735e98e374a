Bpast_keyJÒvé>¿.
À