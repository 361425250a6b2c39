{ global: PyInit__core; local: *; };
