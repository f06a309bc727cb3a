"""The claims, one module per topic. Each reads like the sentence that it checks."""
