"""esker beside llama.cpp: speed (compare) and accuracy (accuracy). See README.md."""
