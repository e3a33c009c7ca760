"""One module for each job. They import torch and the plugins only when a command runs."""
