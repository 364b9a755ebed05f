//go:build linux && k8s

package k8s

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
)

// reference matches $(NAME), which Kubernetes replaces by an environment variable.
var reference = regexp.MustCompile(`\$\(\w+\)`)

// prepare fills the sandbox in from the Pod, and returns the container's arguments.
func (w *podWorker) prepare() (args []string, err error) {
	c, security := w.Spec.Containers[0], w.Spec.SecurityContext
	w.hostname, w.resolver = cmp.Or(w.Spec.Hostname, w.Metadata.Name), resolvConf(w.Metadata.Namespace)
	w.readOnly = c.SecurityContext.ReadOnlyRootFilesystem
	w.user = syscall.Credential{Uid: security.RunAsUser, Gid: security.RunAsGroup}
	if security.FSGroup != 0 {
		w.user.Groups = []uint32{security.FSGroup}
	}

	// As in Kubernetes, a variable sees only those before it, and an unknown name stays as it is.
	values := map[string]string{}
	expand := func(text string) string {
		return reference.ReplaceAllStringFunc(text, func(name string) string { return cmp.Or(values[name], name) })
	}
	for _, v := range c.Env {
		value := expand(v.Value)
		if field := v.ValueFrom.FieldRef; field != nil {
			value = map[string]string{"metadata.name": w.Metadata.Name, "metadata.namespace": w.Metadata.Namespace}[field.FieldPath]
			if value == "" {
				return nil, fmt.Errorf("the field %s is not emulated", field.FieldPath)
			}
		}
		if ref := v.ValueFrom.SecretKeyRef; ref != nil {
			data, err := w.kubelet.secret(w.Metadata.Namespace, ref.Name)
			if err != nil || data[ref.Key] == nil && !ref.Optional {
				return nil, errors.Join(fmt.Errorf("no %s in the Secret %s", ref.Key, ref.Name), err)
			}
			value = string(data[ref.Key])
		}
		values["$("+v.Name+")"] = value
		w.env = append(w.env, v.Name+"="+value)
	}
	for _, arg := range c.Args {
		args = append(args, expand(arg))
	}

	for _, m := range c.VolumeMounts {
		dir, err := w.folderOf(w.Spec.Volumes[slices.IndexFunc(w.Spec.Volumes, func(v volume) bool { return v.Name == m.Name })])
		if err != nil {
			return nil, fmt.Errorf("volume %s: %w", m.Name, err)
		}
		w.mounts = append(w.mounts, mount{dir, m.MountPath, m.ReadOnly})
	}
	return args, nil
}

// folderOf returns a volume's files. They are root's, so the container depends on its fsGroup.
func (w *podWorker) folderOf(v volume) (string, error) {
	group := int(w.Spec.SecurityContext.FSGroup)
	switch {
	case v.PersistentVolumeClaim != nil:
		var claim struct{ Metadata metadata }
		if err := w.kubelet.do(http.MethodGet, pathOf(w.Metadata.Namespace, "persistentvolumeclaims", v.PersistentVolumeClaim.ClaimName), nil, &claim); err != nil {
			return "", err
		}
		if claim.Metadata.DeletionTimestamp != "" {
			return "", errors.New("the claim is being deleted")
		}
		dir := filepath.Join(w.kubelet.claims, claim.Metadata.UID)
		return dir, errors.Join(os.MkdirAll(dir+"/lost+found", 0o700), os.Chown(dir, 0, group), os.Chmod(dir, fs.ModeSetgid|0o775))

	case v.Secret != nil:
		files, err := w.kubelet.secret(w.Metadata.Namespace, v.Secret.SecretName)
		if err != nil && (!v.Secret.Optional || !errors.Is(err, errNotFound)) {
			return "", err
		}
		if len(v.Secret.Items) > 0 {
			chosen := map[string][]byte{}
			for _, item := range v.Secret.Items {
				if data, ok := files[item.Key]; ok {
					chosen[item.Path] = data
				}
			}
			files = chosen
		}
		dir, err := os.MkdirTemp("", "secret-")
		if err != nil {
			return "", err
		}
		for name, data := range files {
			path := filepath.Join(dir, name)
			err = errors.Join(err, os.WriteFile(path, data, fs.FileMode(v.Secret.DefaultMode)), os.Chown(path, 0, group))
		}
		return dir, errors.Join(err, os.Chmod(dir, 0o755))
	}
	return "", errors.New("its kind is not emulated")
}
