from .arrays import denoise as denoise
from .arrays import learn as learn
from .errors import InputError as InputError
from .errors import QuietctError as QuietctError
from .methods.method import Model as Model
from .sparse.learning import learn_dictionary as learn_dictionary
from .sparse.pursuit import omp as omp
from .sparse.pursuit import ormp as ormp
