"""LungLens screens chest X-rays and CT scans for COVID-19 and other pneumonia."""
